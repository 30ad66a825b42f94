source: folder
