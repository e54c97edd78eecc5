server: [python, app.py]
