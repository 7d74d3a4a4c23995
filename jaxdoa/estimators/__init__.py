"""Direction finders, one method a file, behind one `estimate` call."""
