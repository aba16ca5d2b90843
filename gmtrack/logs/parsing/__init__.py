"""Parsing of text, Parquet and MATLAB files and of DataFrames into columns of numbers and timestamps."""
