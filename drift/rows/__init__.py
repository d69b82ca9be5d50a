"""DataFrame in, DataFrame out: checked casts, comparisons and reshaping."""
