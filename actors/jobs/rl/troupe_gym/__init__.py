"""Serves Gymnasium environments to troupe. gym_adapter.py loads these modules, and starts it."""
