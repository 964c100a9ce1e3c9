"""The vehicle model: its schema, its payload field codecs and its storage."""
