"""What a confined server is given, and the tags that choose its folders."""
