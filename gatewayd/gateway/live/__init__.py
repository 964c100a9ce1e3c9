"""The live gateway: forwarding, loop suppression, reloads, captures and health reporting."""
