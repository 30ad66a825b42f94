source: idx
