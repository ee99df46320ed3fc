from servo_heartbeat.cli.main import main

main()
