"""Runs the application in a process: under uvicorn, or for one program."""
