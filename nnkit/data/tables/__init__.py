"""CSV and TSV tables: of samples, or of their labels."""
