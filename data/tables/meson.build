tables_sources = files('table_source.cpp')
tables_needs = []
