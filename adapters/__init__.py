"""One module a library, each with a `wrap(guard, bot, **options)` that `Guard.wrap` calls. All private."""
