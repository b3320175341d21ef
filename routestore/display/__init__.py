"""How results are shown to people: text for the terminal, and the HTML page. It knows nothing of datasets."""
