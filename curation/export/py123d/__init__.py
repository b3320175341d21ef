"""py123d: one folder of Arrow files for each route, and one map for each town. Written without py123d itself."""
