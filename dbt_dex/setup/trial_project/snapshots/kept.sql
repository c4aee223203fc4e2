{% snapshot kept %}
{{ config(unique_key='id', strategy='check', check_cols='all') }}
select id, kind from {{ ref('raw_events') }}
{% endsnapshot %}
