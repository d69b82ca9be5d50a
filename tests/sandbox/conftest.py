from uuid import uuid4

import pymssql
import pytest


class Database:
    def __init__(self, server, name):
        self.server, self.name = server, name

    def run(self, *statements):
        self.server.run(self.name, *statements)

    def rows(self, sql):
        return self.server.rows(self.name, sql)

    def value(self, sql):
        [(value,)] = self.rows(sql)
        return value

    def error(self, sql):
        with pytest.raises(pymssql.Error) as caught:
            self.run(sql)
        number, text = caught.value.args
        return number, text.decode().split("DB-Lib")[0]


@pytest.fixture
def db(sqlserver):
    return Database(sqlserver, sqlserver.create_database(f"sandbox_{uuid4().hex[:8]}"))


@pytest.fixture
def box(sqlserver):
    yield sqlserver.sandbox
    sqlserver.sandbox.clear_hooks()


@pytest.fixture
def jdbc(spark, db):
    def load(query, **options):
        settings = db.server.source_settings()
        options = (
            {
                "url": f"jdbc:sqlserver://{settings['host']}:{settings['port']}",
                "driver": "com.microsoft.sqlserver.jdbc.SQLServerDriver",
                "databaseName": db.name,
                "user": settings["user"],
                "password": settings["password"],
                "dbtable": f"({query}) t",
            }
            | settings["options"]
            | options
        )
        return spark.read.format("jdbc").options(**options).load()

    return load
