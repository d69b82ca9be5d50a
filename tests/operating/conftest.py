import pytest

from tests.support.operations import Endpoint, Job


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.fixture
def endpoint(job):
    """It is the job's one webhook."""
    endpoint = Endpoint()
    job.settings["notifications"] = [{"webhook": f"{endpoint.url}/all"}]
    yield endpoint
    endpoint.close()
