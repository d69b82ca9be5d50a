# A type change fails its table once, and the next run migrates the target.
source:
  host: sql.example.com
  user: lake_reader
  password: ${env:SQL_PASSWORD}
  options:
    encrypt: true
output:
  format: delta
  path: ./lake
data_retrieval:
  on_schema_drift_action: migrate_target
  on_schema_drift_action_handling: fail_once
  databases:
    - name: SalesDb
      schema_refresh_mode: table_changed
      exclude_tables: [dbo.tmp_*]
      tables:
        - dbo.*
        - name: dbo.Customer
          exclude_columns: [TaxNumber]
          on_delete: mark
        - name: "[dbo].[Order Details]"
          where: Quantity > 0
          type_overrides:
            UnitPrice: decimal(19,4)
        - name: dbo.LegacyImport
          on_schema_drift_action: coerce_to_target
          on_schema_drift_action_handling: do_schema_drift_action
