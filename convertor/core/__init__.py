"""Errors, the report, options, files, formats and the plugin registry. It knows no operator."""
