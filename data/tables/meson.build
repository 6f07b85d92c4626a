tables_sources = files()
tables_needs = []
