from nodeplugin.cli import main

raise SystemExit(main())
