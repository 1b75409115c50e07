"""Brand statistics computed from the store, as an HTML report and as exports."""
