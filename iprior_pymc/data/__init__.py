"""Reading a user's table: columns, labels and missing values."""
