from icdt.cli import main

raise SystemExit(main())
