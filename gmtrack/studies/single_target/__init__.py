"""The single-target side of a study: its methods, and how they are stepped, timed and scored."""
