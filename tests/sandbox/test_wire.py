"""Both real drivers read every type at its limits."""

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal as D
from uuid import UUID

import pymssql
import pytest

GUID = "6F9619FF-8B86-D011-B42D-00C04FC964FF"
POINT = "E6100000010C000000000000F03F0000000000000040"
NINES = "9" * 38
EAST = timezone(timedelta(hours=14))
LONG = "REPLICATE(CAST({} AS {}(max)), 40000)"

# The type; what Spark calls it; two literals, each with the value that both drivers give.
PLAIN = [
    ("bit", "boolean", ("0", False), ("1", True)),
    ("tinyint", "smallint", ("0", 0), ("255", 255)),
    ("smallint", "smallint", ("-32768", -32768), ("32767", 32767)),
    ("int", "int", ("-2147483648", -(2**31)), ("2147483647", 2**31 - 1)),
    ("bigint", "bigint", ("-9223372036854775808", -(2**63)), ("9223372036854775807", 2**63 - 1)),
    ("real", "float", ("-0.5", -0.5), ("3.4028234e38", 3.4028234663852886e38)),
    ("float", "double", ("2.3e-308", 2.3e-308), ("1.7976931348623157e308", 1.7976931348623157e308)),
    ("decimal(38,0)", "decimal(38,0)", (f"-{NINES}", D(f"-{NINES}")), (NINES, D(NINES))),
    ("numeric(38,38)", "decimal(38,38)", ("0", D(0)), (f"0.{NINES}", D(f"0.{NINES}"))),
    ("decimal(5,2)", "decimal(5,2)", ("-999.99", D("-999.99")), ("0.005", D("0.01"))),
    (
        "money",
        "decimal(19,4)",
        ("-922337203685477.5808", D("-922337203685477.5808")),
        ("922337203685477.5807", D("922337203685477.5807")),
    ),
    ("smallmoney", "decimal(10,4)", ("-214748.3648", D("-214748.3648")), ("1", D(1))),
    ("date", "date", ("'1900-01-01'", date(1900, 1, 1)), ("'9999-12-31'", date.max)),
    ("char(3)", "string", ("''", "   "), ("'é€'", "é€ ")),
    ("nchar(3)", "string", ("N''", "   "), ("N'日本'", "日本 ")),
    ("varchar(8000)", "string", ("''", ""), ("REPLICATE('é', 8000)", "é" * 8000)),
    ("nvarchar(4000)", "string", ("N'😀'", "😀"), ("REPLICATE(N'日', 4000)", "日" * 4000)),
    ("varchar(max)", "string", ("''", ""), (LONG.format("'é'", "varchar"), "é" * 40000)),
    ("nvarchar(max)", "string", ("N''", ""), (LONG.format("N'日'", "nvarchar"), "日" * 40000)),
    ("text", "string", ("'a'", "a"), ("'café'", "café")),
    ("ntext", "string", ("N'a'", "a"), ("N'日本'", "日本")),
    ("sysname", "string", ("N''", ""), ("N'name'", "name")),
    ("xml", "string", ("N'<a/>'", "<a/>"), ("N'<a>日</a>'", "<a>日</a>")),
    ("binary(3)", "binary", ("0x", b"\0\0\0"), ("0xFF01", b"\xff\1\0")),
    ("varbinary(9)", "binary", ("0x", b""), ("0x00FF", b"\0\xff")),
    ("varbinary(max)", "binary", ("0x", b""), ("0x" + "AB" * 9000, b"\xab" * 9000)),
    ("image", "binary", ("0x00", b"\0"), ("0x0102", b"\1\2")),
    ("hierarchyid", "binary", ("0x", b""), ("0x5AC0", b"\x5a\xc0")),
    ("geography", "binary", (f"0x{POINT}", bytes.fromhex(POINT)), ("NULL", None)),
    ("geometry", "binary", (f"0x{POINT}", bytes.fromhex(POINT)), ("NULL", None)),
]
# The type, a literal, its style 121 text, and what pymssql makes of it.
TIMES = [
    ("date", "0001-01-01", "0001-01-01", date.min),
    ("time(0)", "23:59:59", "23:59:59", time(23, 59, 59)),
    ("time(7)", "23:59:59.9999990", "23:59:59.9999990", time.max),
    (
        "smalldatetime",
        "2079-06-06 23:58:30",
        "2079-06-06 23:59:00.000",
        datetime(2079, 6, 6, 23, 59),
    ),
    ("datetime", "1753-01-01", "1753-01-01 00:00:00.000", datetime(1753, 1, 1)),
    (
        "datetime",
        "9999-12-31 23:59:59.789",
        "9999-12-31 23:59:59.790",
        datetime(9999, 12, 31, 23, 59, 59, 790000),
    ),
    ("datetime2(3)", "0001-01-01", "0001-01-01 00:00:00.000", datetime.min),
    ("datetime2", "9999-12-31 23:59:59.9999999", "9999-12-31 23:59:59.9999999", datetime.max),
    (
        "datetimeoffset(2)",
        "2024-03-31 02:30:00.25 +14:00",
        "2024-03-31 02:30:00.25 +14:00",
        datetime(2024, 3, 31, 2, 30, 0, 250000, EAST),
    ),
]
EXPECTED = [
    (0, *(case[2][1] for case in PLAIN)),
    (1, *(case[3][1] for case in PLAIN)),
    (2, *[None] * len(PLAIN)),
]


@pytest.fixture
def limits(db):
    columns = ", ".join(f"c{n} {case[0]} NULL" for n, case in enumerate(PLAIN))
    db.run(
        f"CREATE TABLE limits (id int PRIMARY KEY, {columns})",
        *(f"INSERT limits VALUES ({n}, {', '.join(c[2 + n][0] for c in PLAIN)})" for n in (0, 1)),
        "INSERT limits (id) VALUES (2)",
        f"CREATE TABLE times ({', '.join(f'c{n} {case[0]}' for n, case in enumerate(TIMES))})",
        f"INSERT times VALUES ({', '.join(repr(case[1]) for case in TIMES)})",
        "CREATE TABLE others (g uniqueidentifier, r rowversion, v sql_variant)",
        f"INSERT others (g, v) VALUES ('{GUID.lower()}', CAST(1.50 AS decimal(5,2)))",
    )


def test_pymssql_reads_every_type(db, limits):
    assert db.rows("SELECT * FROM limits ORDER BY id") == EXPECTED
    assert db.rows("SELECT * FROM times") == [tuple(case[3] for case in TIMES)]
    assert db.rows("SELECT g, r FROM others") == [(UUID(GUID), (2001).to_bytes(8))]
    assert len(db.rows("SELECT v FROM others")) == 1


def test_spark_reads_every_type(jdbc, limits):
    frame = jdbc("SELECT * FROM limits", packetSize=32767)
    assert [kind for _, kind in frame.dtypes[1:]] == [case[1] for case in PLAIN]
    assert sorted(map(tuple, frame.collect())) == EXPECTED

    texts = ", ".join(f"CONVERT(nvarchar(34), c{n}, 121) AS c{n}" for n in range(len(TIMES)))
    assert list(jdbc(f"SELECT {texts} FROM times").first()) == [case[2] for case in TIMES]
    # Python could not hold these in every zone, so Spark spells them.
    native = jdbc("SELECT * FROM times").selectExpr(*(f"string(c{n})" for n in range(len(TIMES))))
    assert None not in native.first()
    assert jdbc("SELECT c8 FROM times").selectExpr("unix_millis(c8)").first()[0] == 1711801800250
    assert jdbc("SELECT g, r FROM others").first() == (GUID, (2001).to_bytes(8))
    with pytest.raises(Exception, match=r"UNRECOGNIZED_SQL_TYPE.*sql_variant"):
        jdbc("SELECT v FROM others")


def test_spark_reads_in_partitions_and_sees_error_texts(jdbc, db):
    db.run("SELECT value AS id INTO numbers FROM GENERATE_SERIES(1, 5000)")
    parts = {"partitionColumn": "id", "lowerBound": 1, "upperBound": 5000, "numPartitions": 3}
    frame = jdbc("SELECT id FROM numbers", sessionInitStatement="SET LOCK_TIMEOUT 10", **parts)

    assert frame.count() == 5000
    assert frame.where("id > 4998").groupBy().sum().first()[0] == 9999
    with pytest.raises(Exception, match="Invalid column name 'gone'"):
        jdbc("SELECT gone FROM numbers")
    with pytest.raises(Exception, match="Login failed for user"):
        jdbc("SELECT 1 AS n", password="wrong")
    with pytest.raises(Exception, match='Cannot open database "absent"'):
        jdbc("SELECT 1 AS n", databaseName="absent", connectRetryCount=0)


def test_spark_sees_a_cut_connection_and_can_time_out(jdbc, box):
    box.cut_connection("GENERATE_SERIES", after_rows=10)
    frame = jdbc("SELECT value FROM GENERATE_SERIES(1, 100)")
    with pytest.raises(Exception, match="SQLServerException"):
        frame.collect()
    assert frame.count() == 100
    with pytest.raises(Exception, match="timed out"):
        jdbc("SELECT 1 AS n", prepareQuery="WAITFOR DELAY '00:01'; ", queryTimeout=1)


def test_jdbc_prepares_with_parameters_and_rolls_back(spark, db):
    db.run("CREATE TABLE t (id bigint, name nvarchar(9), price decimal(9,2), day date)")
    settings, jvm = db.server.source_settings(), spark._jvm
    properties = jvm.java.util.Properties()
    for key, value in {**settings.pop("options"), **settings, "databaseName": db.name}.items():
        properties.setProperty(key, str(value))
    url = f"jdbc:sqlserver://{settings['host']}:{settings['port']}"
    connection = jvm.com.microsoft.sqlserver.jdbc.SQLServerDriver().connect(url, properties)
    connection.setAutoCommit(False)
    statement = connection.prepareStatement("INSERT t VALUES (?, ?, ?, ?)")
    # The driver sends sp_executesql, then sp_prepexec, then sp_execute.
    for number in (1, 2, 3, 4):
        statement.setLong(1, number)
        statement.setString(2, "日本" if number == 1 else None)
        statement.setBigDecimal(3, D("-1.25"))
        statement.setDate(4, jvm.java.sql.Date.valueOf("2024-02-29"))
        assert statement.executeUpdate() == 1
        connection.rollback() if number == 2 else connection.commit()
    statement.close()
    connection.close()

    rest = D("-1.25"), date(2024, 2, 29)
    assert db.rows("SELECT * FROM t") == [(1, "日本", *rest), (3, None, *rest), (4, None, *rest)]


def test_pymssql_works_with_its_default_transactions(db):
    server = db.server
    with pymssql.connect(server.host, server.user, server.password, db.name, port=server.port) as c:
        cursor = c.cursor()
        cursor.execute("CREATE TABLE kept (name nvarchar(9), at datetime2)")
        cursor.execute("INSERT kept VALUES (%s, %s)", ("é'", datetime(2024, 1, 2, 3, 4, 5)))
        c.commit()
        cursor.execute("DELETE kept; CREATE TABLE undone (id int)")
        c.rollback()

    assert db.rows("SELECT * FROM kept") == [("é'", datetime(2024, 1, 2, 3, 4, 5))]
    assert db.value("SELECT OBJECT_ID('undone')") is None
