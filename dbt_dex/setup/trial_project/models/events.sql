select
    id,
    kind,
    cents,
    made_at
from {{ ref('raw_events') }}
