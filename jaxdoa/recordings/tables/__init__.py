"""Geometries and tracks as people and spreadsheets save them: understood, or refused."""
