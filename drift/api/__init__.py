"""One file for each public function, and what they share."""
