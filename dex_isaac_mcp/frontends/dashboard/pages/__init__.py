"""What each page shows. A page is a function from the query to the values of its template, and changes nothing."""
