from convertor.cli import main

raise SystemExit(main())
