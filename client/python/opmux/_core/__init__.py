"""Users' data and code, as the rest of the package sees them."""
