"""Changing the files of a project: what the designer and `forerun import` write."""
