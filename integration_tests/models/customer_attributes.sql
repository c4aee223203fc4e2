{{ dbt_dex.unpivot_json_object(ref('customers'), 'attributes', passthrough=['customer_id']) }}
