"""The HTTP server. `app.create_app` builds the application, and `running.serve` runs it."""
