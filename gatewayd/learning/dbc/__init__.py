"""DBC import and export."""
