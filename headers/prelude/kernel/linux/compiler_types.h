/* Stand-in: an unbuilt kernel tree includes this. Its annotations are in first.h. */
