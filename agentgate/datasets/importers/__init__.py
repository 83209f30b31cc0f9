"""Translates other eval tools' projects into our config and cases. They are registered in `registry`."""
