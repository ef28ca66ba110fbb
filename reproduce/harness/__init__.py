"""Code shared by the studies: data, caching, worker processes, paired training, statistics and the command line."""
