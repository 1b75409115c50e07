"""Reading of CSV files and Excel workbooks, and of the numbers and prices in them."""
