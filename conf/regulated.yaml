# Nothing changes without an approval, nothing is reloaded unasked, and every change is logged.
source:
  host: sql.example.com
  user: lake_reader
  password: ${env:SQL_PASSWORD}
output:
  path: ./lake
data_retrieval:
  layer: gold
  on_changes_lost: fail
  databases:
    - name: FinanceDb
      tables:
        - name: dbo.Payment
          read: cdc
          write: append
          exclude_columns: [CardNumber]
          expectations:
            - type: expect_column_values_to_be_between
              kwargs: {column: Amount, min_value: 0}
