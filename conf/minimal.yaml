# Every table of one schema, into Delta tables under conf/lake.
# A column whose type no longer fits stops its table until someone decides.
source:
  host: sql.example.com
  user: lake_reader
  password: ${env:SQL_PASSWORD}
output:
  path: ./lake
data_retrieval:
  databases:
    - name: SalesDb
      tables:
        - dbo.*
