"""From summaries to a verdict. Pure: values in, values out."""
