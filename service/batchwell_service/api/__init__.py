"""The HTTP surface: routes, access, limits, metrics and the web page. No maths."""
