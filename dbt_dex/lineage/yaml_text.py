from dbt_dex.yaml_text import Document as Document
from dbt_dex.yaml_text import Entry as Entry
