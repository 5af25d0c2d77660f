"""Statistics of a table: by group, between its columns, and across its partitions."""
