<?xml version="1.0"?>
<!-- Spark's default pool is first in, first out even under FAIR: small tables would queue. -->
<allocations>
  <pool name="default">
    <schedulingMode>FAIR</schedulingMode>
    <weight>1</weight>
    <minShare>0</minShare>
  </pool>
</allocations>
