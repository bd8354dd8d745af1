"""Running a target on a phone or board, over adb or ssh."""
