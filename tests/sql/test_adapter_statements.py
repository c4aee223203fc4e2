"""How the gate reads what each adapter's materializations send, and what each warehouse has that others lack."""

import pytest

from dbt_dex.sql.effects import read_effects

# dialect | statement | what it changes: `-` is nothing, `*` is no relation, and `?` is that it cannot be read
STATEMENTS = """
bigquery | declare _dbt_max_partition date default (select max(d) from `p`.`s`.`t`); merge into `p`.`s`.`t` as a using (select 1) b on false when not matched by source and d in unnest(x) then delete when not matched then insert (`d`) values (`d`) | p.s.t
bigquery | declare x array<date>; create or replace table `p`.`s`.`t__dbt_tmp` partition by d options(description=\"\"\"it's\"\"\") as (select 1); set (x) = (select as struct array_agg(d) from y); drop table if exists `p`.`s`.`t__dbt_tmp` | p.s.t__dbt_tmp, p.s.t__dbt_tmp
bigquery | call bq.refresh_materialized_view('my-p.s.t') | my-p.s.t
bigquery | call bq.refresh_materialized_view(name) | ?
bigquery | call bq.refresh_materialized_view('s.' || x) | ?
bigquery | alter materialized view `p`.`s`.`t` set options(enable_refresh=true) | p.s.t
bigquery | create or replace table `p`.`dev`.`t` clone `p`.`prod`.`t` | p.dev.t
bigquery | grant `roles/bigquery.dataViewer` on view `p`.`s`.`t` to "user:a@example.com" | p.s.t
bigquery | create or replace aggregate function `p`.`s`.`f` (x int64) as (sum(x)) | p.s.f
bigquery | create or replace table function s.f(x int64) as select 1 | s.f
bigquery | create search index i on s.t(all columns) | s.t
bigquery | create or replace row access policy a on s.t filter using (true) | s.t
bigquery | create or replace model s.m options(model_type='kmeans') as select 1 | s.m
bigquery | assert (select count(*) from s.t) > 0 | -
clickhouse | create materialized view if not exists `s`.`t_mv` on cluster "c" to `raw`.`t` as select 1 | s.t_mv, raw.t
clickhouse | create materialized view s.v refresh every 1 hour append to raw.t as select 1 | s.v, raw.t
clickhouse | exchange tables `s`.`a` and `s`.`b` on cluster "c" | s.a, s.b
clickhouse | rename table `s`.`a` to `p`.`b` on cluster '{cluster}' | s.a, p.b
clickhouse | rename database a to b | a, b
clickhouse | grant on cluster "c" select on `s`.`t` to reader | s.t
clickhouse | alter table `s`.`t` on cluster "c" replace partition id '1' from `s`.`new` | s.t
clickhouse | create or replace dictionary `s`.`d` (a Int8) primary key a source(clickhouse(query "select 1")) | s.d
clickhouse | system sync replica on cluster "c" s.t | *
clickhouse | system drop replica 'r' | ?
clickhouse | detach table raw.t permanently | raw.t
clickhouse | detach database raw | raw
clickhouse | truncate all tables from raw | raw
clickhouse | select * from a join b on cluster = 1 | -
databricks | create or refresh streaming table `c`.`s`.`t` schedule every 1 hour as select * from stream(x) | c.s.t
databricks | refresh streaming table `c`.`s`.`t` | c.s.t
databricks | alter materialized view `c`.`s`.`t` drop schedule | c.s.t
databricks | merge with schema evolution into `c`.`s`.`t` as a using b on true when matched then update set * | c.s.t
databricks | with b as (select 1) merge with schema evolution into s.t using b on true when matched then delete | s.t
databricks | insert into table `c`.`s`.`t` as t replace on (t.a <=> s.a) (select 1) as s | c.s.t
databricks | insert into `c`.`s`.`t` by name replace where d >= '2025' table `t__dbt_tmp` | c.s.t
databricks | from raw.a insert overwrite table s.b select * insert into s.c select * | s.b, s.c
databricks | create or replace table `c`.`dev`.`t` shallow clone `c`.`prod`.`t` | c.dev.t
databricks | create or replace view `c`.`s`.`m` with metrics language yaml as $$ comment: it's; drop table a.b $$ | c.s.m
databricks | create or replace function `c`.`s`.`f` (x int) returns int language python as $$ return 1 # it's $$ | c.s.f
databricks | select 'as $$'; drop table a.b; select '$$' | a.b
databricks | optimize `c`.`s`.`t` zorder by (a) | c.s.t
databricks | vacuum raw.t retain 0 hours | raw.t
databricks | refresh table raw.t | -
databricks | grant use catalog on catalog c to `a` | c
duckdb | create or replace function "d"."s"."f"(x) as (x) | d.s.f
duckdb | select max(v) from (unpivot t on a into name n value v) | -
postgres | refresh materialized view concurrently "d"."s"."t" | d.s.t
postgres | comment on column "d"."s"."t".a is $dbt_comment_literal_block$it's; drop table a.b$dbt_comment_literal_block$ | d.s.t
redshift | alter table s.t append from raw.t | s.t, raw.t
redshift | set query_group to 'write' | -
redshift | create materialized view "d"."s"."t" backup yes diststyle even auto refresh no as (select 1) | d.s.t
snowflake | create or replace transient dynamic table d.s.t target_lag = '1 minute' warehouse = w as (select 1) | d.s.t
snowflake | create or replace dynamic iceberg table d.s.t external_volume = 'v' as (select 1) | d.s.t
snowflake | create or replace interactive table d.s.t cluster by (a) as (select 1) | d.s.t
snowflake | create or replace semantic view d.s.v tables (d.s.t) | d.s.v
snowflake | begin; insert overwrite into d.s.t (a) (select 1); commit; | d.s.t
snowflake | create or replace aggregate function d.s.f (x int) returns int language python as $$ it's $$ | d.s.f
snowflake | with t__dbt_sp as procedure () returns string language python as $$ pass $$ call t__dbt_sp() | ?
snowflake | select 1 ->> delete from raw.t | raw.t
snowflake | alter schema d.dev swap with d.prod | d.dev, d.prod
snowflake | alter database dev rename to prod | dev, prod
snowflake | drop task d.s.t | d.s.t
snowflake | alter session set query_tag = 'write' | -
snowflake | select system$clustering_information('d.s.t') | -
snowflake | select system$abort_session(1) | ?
trino | create or replace view "c"."s"."t" security definer as select 1 | c.s.t
trino | alter table "c"."s"."t" execute optimize | c.s.t
trino | refresh materialized view "c"."s"."t" | c.s.t
"""


def cases():
    for line in STATEMENTS.strip().splitlines():
        dialect, _, rest = line.partition(" | ")
        yield dialect, *rest.rsplit(" | ", 1)


@pytest.mark.parametrize(("dialect", "sql", "changed"), list(cases()))
def test_what_a_statement_changes(dialect, sql, changed):
    effects = read_effects(sql, dialect)
    found = [".".join(write.name) or "*" for write in effects.writes] + ["?"] * len(effects.opaque)
    assert (", ".join(found) or "-") == changed
