# Loosely typed imports: keep every value, and never stop.
source:
  host: sql.example.com
  user: lake_reader
  password: ${env:SQL_PASSWORD}
output:
  path: ./lake
data_retrieval:
  layer: bronze
  on_schema_drift_action: add_variant_column
  on_schema_drift_action_handling: do_schema_drift_action
  databases:
    - name: StagingDb
      tables:
        - import.*
        - name: import.WebOrders
          json_columns: [Payload]
          children:
            Payload__items:
              schema_contract: {data_type: discard_value}
