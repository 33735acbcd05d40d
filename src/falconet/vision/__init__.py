"""Pictures in and answers out: finding and reading images, result types, drawing."""
