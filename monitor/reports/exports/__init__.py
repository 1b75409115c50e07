"""Export writers, one module per format. Each streams its records to bound memory use."""
