"""Word, Excel and PDF files and pictures, in a form that a model can take."""
