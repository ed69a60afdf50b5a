"""What the API, the commands and the workbench all call. Nothing here prints or exits.

Most of these functions block, so a screen calls them from a thread. They load no torch and no SDK.
"""
